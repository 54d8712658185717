"""The machines that nodes run on: this one, hosts over SSH, or a Slurm allocation."""
