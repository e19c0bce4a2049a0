# The aws provider with no AWS account. Instances are only records here, and nothing boots.
# Run each line in a terminal of its own, once the one before has started:
#   moto_server -p 5000
#   AWS_ACCESS_KEY_ID=moto AWS_SECRET_ACCESS_KEY=moto autoscaler run configs/aws-moto.yaml
#   autoscaler request --cpus 100 --wait
cluster_name: moto
max_workers: 50
idle_timeout: 30s

provider: {type: aws, region: us-east-1, endpoint_url: "http://127.0.0.1:5000"}

available_instance_types:
  m5.xlarge: {price: 0.192}
  c5.9xlarge: {price: 1.53}
  g5.2xlarge: {price: 1.212}
