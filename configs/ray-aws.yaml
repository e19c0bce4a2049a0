# A cluster file in Ray's dialect, with a few native keys added. Run it on the head.
cluster_name: ray-aws
max_workers: 20
max_hourly_cost: 10  # native
idle_timeout_minutes: 5
provider:
  type: aws
  region: us-east-1
  availability_zone: us-east-1a,us-east-1b
  security_group: {GroupName: ray}  # the head's, open within itself
  instance_profile: ray-worker  # native: lets workers read Ray's auth token
auth: {ssh_user: ubuntu}
docker: {image: "rayproject/ray:2.61.0", container_name: ray}  # the head's versions of Ray and Python
head_node_type: head
available_node_types:
  head:
    node_config: {InstanceType: m5.large}
  cpu:
    resources: {CPU: 16, memory: 44GiB}  # of 64 GiB: the rest is for the object store
    node_config: {InstanceType: m5.4xlarge, ImageId: latest_dlami, InstanceMarketOptions: {MarketType: spot}}
  gpu:
    max_workers: 4
    resources: {CPU: 4, GPU: 1}
    docker: {worker_image: "rayproject/ray:2.61.0-gpu"}
    node_config: {InstanceType: g4dn.xlarge, ImageId: latest_dlami}
