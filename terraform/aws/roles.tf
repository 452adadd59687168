# AWS knows Google as an issuer by itself. In its conditions, `aud` is the token's `azp`, and `oaud` the token's `aud`.
resource "aws_iam_role" "job" {
  name = var.job_config.role
  tags = var.tags

  assume_role_policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect    = "Allow"
      Principal = { Federated = "accounts.google.com" }
      Action    = "sts:AssumeRoleWithWebIdentity"
      Condition = {
        StringEquals = {
          "accounts.google.com:sub"  = var.job_config.google_id
          "accounts.google.com:aud"  = var.job_config.google_id
          "accounts.google.com:oaud" = "arn:aws:iam::${var.account}:role/${var.job_config.role}"
        }
      }
    }]
  })
}

# Without the right to list, S3 answers 403 for a manifest that is not there yet.
resource "aws_iam_role_policy" "job" {
  name = "extracts"
  role = aws_iam_role.job.id

  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [
      { Effect = "Allow", Action = "s3:ListBucket", Resource = local.bucket_arn },
      { Effect = "Allow", Action = ["s3:GetObject", "s3:PutObject"], Resource = "${local.bucket_arn}/*" },
      { Effect = "Allow", Action = "s3:DeleteObject", Resource = "${local.bucket_arn}/parts/*" },
    ]
  })
}

resource "aws_iam_role" "snowflake" {
  name = var.snowflake_config.role
  tags = var.tags

  assume_role_policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect    = var.snowflake_config.iam_user == null ? "Deny" : "Allow"
      Principal = { AWS = coalesce(var.snowflake_config.iam_user, "arn:aws:iam::${var.account}:root") }
      Action    = "sts:AssumeRole"
      Condition = { StringEquals = { "sts:ExternalId" = var.snowflake_config.external_id } }
    }]
  })
}

resource "aws_iam_role_policy" "snowflake" {
  name = "extracts"
  role = aws_iam_role.snowflake.id

  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [
      { Effect = "Allow", Action = ["s3:ListBucket", "s3:GetBucketLocation"], Resource = local.bucket_arn },
      {
        Effect   = "Allow"
        Action   = ["s3:GetObject", "s3:GetObjectVersion"]
        Resource = ["${local.bucket_arn}/manifests/*", "${local.bucket_arn}/parts/*"]
      },
      { Effect = "Allow", Action = ["s3:DeleteObject", "s3:DeleteObjectVersion"], Resource = "${local.bucket_arn}/parts/*" },
    ]
  })
}
