# No engine: nodes follow `request_resources` alone. Nothing knows what is busy, so only a request protects a node.
cluster_name: requests-demo
max_hourly_cost: 5
idle_timeout: 30s
provider: {type: local}
available_instance_types:
  cpu: {resources: {CPU: 4, memory: 16GiB}, price: 0.20}
  gpu: {resources: {CPU: 4, memory: 16GiB, GPU: 1}, price: 1.00, max_workers: 2}
