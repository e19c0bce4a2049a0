# A wide catalogue in a few lines: the more types there are, the closer the fit and the lower the bill.
# `autoscaler types configs/aws-wide.yaml --online` shows what it stands for.
cluster_name: wide
max_workers: 200
max_hourly_cost: 100

provider: {type: aws, region: us-east-1}

available_instance_types:
  m6i.large: {min_workers: 1} # a type's own entry wins over a pattern
  m6i.*: {market: both}
  c6i.*: {market: both, match: {CPU: {max: 64}}}
  one-gpu: # bounds alone: every x86_64 type within them
    match: {GPU: 1, memory: {min: 32GiB, max: 128GiB}}
