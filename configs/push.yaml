# Any scheduler that reports over HTTP. From the checkout: autoscaler run configs/push.yaml
cluster_name: push-demo
max_workers: 6
idle_timeout: 30s
provider: {type: local}
engine:
  type: push
  command: python tools/push_worker.py  # runs on each new node, and announces it
available_instance_types:
  small: {resources: {CPU: 2, memory: 4GiB}, price: 0.10}
  licensed: {resources: {CPU: 4, memory: 16GiB, solver: 1}, price: 0.90, dedicated: true}
