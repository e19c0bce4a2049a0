# Luigi assistants of two sizes, on this machine. Start `autoscaler luigid`, then: autoscaler run configs/luigi.yaml
cluster_name: luigi-demo
max_workers: 6
idle_timeout: 30s
provider: {type: local}
engine:
  type: luigi
  address: http://127.0.0.1:8082
  # module: tasks   # imported before a node joins; otherwise each task's module is, as it arrives
  memory_unit: GiB  # a task with resources = {"cpu": 1, "memory": 4} needs 4 GiB
available_instance_types:
  small: {resources: {CPU: 2, memory: 8GiB}, price: 0.10}
  large: {resources: {CPU: 8, memory: 64GiB}, price: 0.50}
