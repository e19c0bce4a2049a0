site_name: autoscaler
theme:
  name: mkdocs
  highlightjs: false  # it would be fetched from another site
hooks: [tools/mkdocs_hook.py]
not_in_nav: /source/
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Home: index.md
  - Start:
      - On a laptop: start/laptop.md
      - On AWS: start/aws.md
      - On Slurm: start/slurm.md
      - Concepts: start/concepts.md
  - Guides:
      - Engines:
          - Ray: guides/ray.md
          - Dask: guides/dask.md
          - Luigi: guides/luigi.md
          - Any other scheduler: guides/push.md
          - Requests: guides/requests.md
          - From Ray's autoscaler: guides/from-ray.md
          - From dask-jobqueue: guides/from-dask-jobqueue.md
      - Providers:
          - A cluster on AWS: guides/aws-cluster.md
          - The aws provider: guides/aws.md
          - Permissions on AWS: guides/aws-permissions.md
          - Slurm and Grid Engine: guides/batch-queues.md
          - The local provider: guides/local.md
          - Spot and several providers: guides/spot-and-providers.md
      - Running a cluster:
          - Dashboard and alerts: guides/dashboard.md
          - Editing the config: guides/editing-the-config.md
          - Lowering the bill: guides/lowering-the-bill.md
          - Simulating: guides/simulating.md
          - Production: guides/production.md
          - Troubleshooting: guides/troubleshooting.md
  - How it works:
      - Scaling up: how-it-works/scaling-up.md
      - Scaling down and replacing: how-it-works/scaling-down.md
      - Failures: how-it-works/failures.md
  - Reference:
      - Config: reference/config.md
      - Commands: reference/commands.md
      - Python: reference/python.md
      - HTTP: reference/http.md
      - Metrics: reference/metrics.md
      - Formats: reference/formats.md
      - Benchmarks: reference/benchmarks.md
  - Developing:
      - Architecture: developing/architecture.md
      - Writing a provider or an engine: developing/plugins.md
      - Tests: developing/tests.md
