# Ends a task's script and all that it started. The script holds the lock in $Folder, and left its process id there.
function Remove-Task($Name, $Folder) {
  if (Get-ScheduledTask -TaskName $Name -ErrorAction SilentlyContinue) { Unregister-ScheduledTask -TaskName $Name -Confirm:$false }
  for ($tries = 0; Test-Value lock $Folder; $tries++) {
    $lock = Open-Lock "$Folder/lock"
    if ($lock) { return $lock.Dispose() }
    if ($tries -gt 20) { throw "The task $Name does not end." }
    if (Test-Value pid $Folder) {
      try { Invoke-Program taskkill.exe @('/F', '/T', '/PID', (Get-Value pid $Folder)) } catch { Write-Note $_ }
    }
    Start-Sleep -Milliseconds 500
  }
}
