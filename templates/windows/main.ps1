if ($args[0] -eq 'wait-idle') {
  while ((Invoke-BusyCheck)[0] -ne 1) { Start-Sleep -Seconds 2 }
  exit 0
}
try { Start-Node } catch {
  Write-Note (Hide-Secrets "$_")
  exit 1
}
