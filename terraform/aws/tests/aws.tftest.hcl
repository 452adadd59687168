mock_provider "aws" {
  override_during = plan

  mock_resource "aws_sns_topic" {
    defaults = { arn = "arn:aws:sns:eu-west-1:123456789012:shop-manifests" }
  }
}

variables {
  account          = "123456789012"
  bucket           = "shop-extracts"
  topic            = "shop-manifests"
  job_config       = { role = "shop-job", google_id = "1001" }
  snowflake_config = { role = "shop-snowflake", external_id = "shop", iam_user = "arn:aws:iam::999999999999:user/abc" }
}

run "each_role_has_one_holder_and_none_may_delete_a_manifest" {
  command = plan

  assert {
    condition     = jsondecode(aws_iam_role.job.assume_role_policy).Statement[0].Condition.StringEquals["accounts.google.com:sub"] == "1001"
    error_message = "Any Google account could assume the jobs' role."
  }

  assert {
    condition = alltrue([
      for statement in flatten([for own in [aws_iam_role_policy.job, aws_iam_role_policy.snowflake] : jsondecode(own.policy).Statement]) :
      statement.Resource == "arn:aws:s3:::shop-extracts/parts/*" if strcontains(jsonencode(statement.Action), "Delete")
    ])
    error_message = "A manifest could be deleted."
  }

  assert {
    condition     = jsondecode(aws_sns_topic_policy.manifests.policy).Statement[1].Principal.AWS == "arn:aws:iam::999999999999:user/abc"
    error_message = "Snowpipe cannot subscribe."
  }
}

run "nothing_is_trusted_until_snowflakes_user_is_known" {
  command = plan

  variables {
    snowflake_config = { role = "shop-snowflake", external_id = "shop" }
  }

  assert {
    condition     = jsondecode(aws_iam_role.snowflake.assume_role_policy).Statement[0].Effect == "Deny"
    error_message = "The whole account could read the parts."
  }
}

run "a_whole_account_is_refused" {
  command = plan

  variables {
    snowflake_config = { role = "shop-snowflake", external_id = "shop", iam_user = "arn:aws:iam::999999999999:root" }
  }

  expect_failures = [var.snowflake_config]
}
