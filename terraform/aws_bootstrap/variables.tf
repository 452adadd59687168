variable "account" {
  description = "The id of the AWS account."
  type        = string
}

variable "gitlab_config" {
  description = "The GitLab server, the project's path and its protected default branch. An account has one provider for each server."
  type        = object({ url = string, project_path = string, branch = string, creates_provider = bool })

  validation {
    condition     = can(regex("^[A-Za-z0-9_.-]+(/[A-Za-z0-9_.-]+)+$", var.gitlab_config.project_path))
    error_message = "A project's path is written like group/project, without wildcards."
  }
}

variable "identity_config" {
  description = "The names of the roles to create, which the pipeline plans and applies as."
  type        = object({ plan = string, apply = string })
}

variable "managed_config" {
  description = "The names of what the module `aws` creates. The two roles reach nothing else."
  type        = object({ bucket = string, topic = string, roles = list(string) })
}

variable "tags" {
  description = "Tags for every resource that takes them."
  type        = map(string)
  default     = {}
}
