# Dask on this machine, with no cloud account: each node is a local process, and the prices are make-believe.
#   autoscaler run configs/local-dask.yaml
# Then connect a Client to the address that it prints, tcp://127.0.0.1:8786 if that port is free.
cluster_name: local-dask
max_workers: 4
idle_timeout: 10s
interval: 1s
provider: {type: local}
engine: {type: dask}          # no address, so a scheduler is started on loopback
available_instance_types:
  small:
    resources: {CPU: 2, memory: 1GiB}
    price: 0.10
    max_workers: 3
  large:
    resources: {CPU: 2, memory: 4GiB, bigmem: 1}
    price: 0.80
    max_workers: 1
    dedicated: true           # only for tasks with resources={"bigmem": 1}
