variable "account" {
  description = "The id of the AWS account."
  type        = string
}

variable "bucket" {
  description = "The bucket for the parts, the manifests and the jobs' positions."
  type        = string
}

variable "topic" {
  description = "The name of the SNS topic that tells the pipe of each new manifest."
  type        = string
}

variable "tags" {
  description = "Tags for every resource that takes them."
  type        = map(string)
  default     = {}
}

variable "job_config" {
  description = "The name of the jobs' role, and the unique id of the Google service account that may assume it."
  type        = object({ role = string, google_id = string })
}

variable "snowflake_config" {
  description = <<-TEXT
    The name of the role that the storage integration assumes, that integration's external id, and Snowflake's own IAM user.
    Until that is known, nothing may assume the role or subscribe to the topic.
  TEXT
  type        = object({ role = string, external_id = string, iam_user = optional(string) })

  validation {
    condition     = var.snowflake_config.iam_user == null || can(regex("^arn:aws:iam::[0-9]{12}:user/.+", var.snowflake_config.iam_user))
    error_message = "Snowflake's identity is one IAM user, and never a whole account."
  }
}
