locals {
  bucket_arn = "arn:aws:s3:::${var.bucket}"
}

# Nothing in it expires: a part is the only copy of its changes until it is applied, and the manifests are the position.
resource "aws_s3_bucket" "extracts" {
  # checkov:skip=CKV_AWS_18:CloudTrail covers it, without another bucket.
  # checkov:skip=CKV_AWS_21:A manifest is never overwritten, and a removed part must be gone.
  # checkov:skip=CKV_AWS_144:The source is the other copy.
  # checkov:skip=CKV_AWS_145:S3 encrypts it with its own keys.
  # checkov:skip=CKV2_AWS_61:Nothing may expire, and no upload has several parts.
  bucket = var.bucket
  tags   = var.tags

  lifecycle {
    prevent_destroy = true
  }
}

resource "aws_s3_bucket_public_access_block" "extracts" {
  bucket                  = aws_s3_bucket.extracts.id
  block_public_acls       = true
  block_public_policy     = true
  ignore_public_acls      = true
  restrict_public_buckets = true
}

resource "aws_s3_bucket_policy" "extracts" {
  bucket = aws_s3_bucket.extracts.id

  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [
      {
        Sid       = "OnlyOverTls"
        Effect    = "Deny"
        Principal = "*"
        Action    = "s3:*"
        Resource  = [local.bucket_arn, "${local.bucket_arn}/*"]
        Condition = { Bool = { "aws:SecureTransport" = "false" } }
      },
      {
        Sid       = "NoManifestIsOverwritten"
        Effect    = "Deny"
        Principal = "*"
        Action    = "s3:PutObject"
        Resource  = "${local.bucket_arn}/manifests/*"
        Condition = { Null = { "s3:if-none-match" = "true" } }
      },
    ]
  })

  depends_on = [aws_s3_bucket_public_access_block.extracts]
}
