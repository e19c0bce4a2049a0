"""What Grid Engine and Slurm share: a type is a job specification, and a node is a job."""
