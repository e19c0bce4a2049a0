# Dask workers as Slurm jobs: HeterogeneousCluster("configs/slurm.yaml"). See docs/guides/batch-queues.md.
cluster_name: slurm-demo
max_workers: 48
idle_timeout: 1m
provider: {type: slurm}
available_instance_types:
  default:
    resources: {CPU: 1, memory: 1GiB}
    node_config: {walltime: "1:00:00"}  # add `partition:` to choose one
  q_1day:
    resources: {CPU: 1, memory: 2GiB, q_1day: 1}  # tasks ask for it with resources={"q_1day": 1}
    dedicated: true
    max_workers: 2
    node_config: {partition: q_1day, walltime: "24:00:00"}
