# Ray workers as processes on this machine. Start a head first:
#   ray get-auth-token --generate && ray start --head --no-monitor --num-cpus=0
cluster_name: ray-local
max_workers: 4
idle_timeout: 30s
interval: 1s
provider: {type: local}
engine: {type: ray}  # finds the head on this machine, and its token
available_instance_types:
  small: {resources: {CPU: 2}, price: 0.10}
  large: {resources: {CPU: 4}, price: 0.25}
  licensed: {resources: {CPU: 1, licence: 1}, price: 0.30}
