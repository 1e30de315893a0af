"""Jobs on EC2 instances and on AWS Batch, with their files and records in S3."""
