# Snowflake's own queue is known only once the pipe exists, and the pipe needs the bucket. A topic can come before both.
resource "aws_sns_topic" "manifests" {
  # checkov:skip=CKV_AWS_26:A message has only an object's name, and S3 cannot publish under the AWS-managed key.
  name = var.topic
  tags = var.tags
}

resource "aws_sns_topic_policy" "manifests" {
  arn = aws_sns_topic.manifests.arn

  policy = jsonencode({
    Version = "2012-10-17"
    Statement = concat(
      [{
        Sid       = "FromTheBucket"
        Effect    = "Allow"
        Principal = { Service = "s3.amazonaws.com" }
        Action    = "sns:Publish"
        Resource  = aws_sns_topic.manifests.arn
        Condition = { ArnLike = { "aws:SourceArn" = local.bucket_arn }, StringEquals = { "aws:SourceAccount" = var.account } }
      }],
      [for user in var.snowflake_config.iam_user[*] : {
        Sid       = "ToSnowpipe"
        Effect    = "Allow"
        Principal = { AWS = user }
        Action    = "sns:Subscribe"
        Resource  = aws_sns_topic.manifests.arn
      }],
    )
  })
}

resource "aws_s3_bucket_notification" "manifests" {
  bucket = aws_s3_bucket.extracts.id

  topic {
    topic_arn     = aws_sns_topic.manifests.arn
    events        = ["s3:ObjectCreated:*"]
    filter_prefix = "manifests/"
    filter_suffix = ".json"
  }

  depends_on = [aws_sns_topic_policy.manifests]
}
