output "service_account" {
  description = "The email address of the account that the jobs run as."
  value       = google_service_account.job.email
}

output "service_account_id" {
  description = "Its unique id, which is the subject of its tokens."
  value       = google_service_account.job.unique_id
}

output "jobs" {
  description = "The name of each Cloud Run job, by table and kind, like `orders/sync`."
  value       = { for key, job in google_cloud_run_v2_job.run : key => job.name }
}
