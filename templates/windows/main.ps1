if ($args[0] -eq 'wait-idle') {
  while (-not (Test-Idle)) { Start-Sleep -Seconds 2 }
  exit 0
}
try { Start-Node } catch {
  Write-Note (Hide-Secrets "$_")
  exit 1
}
