# Runs one of the user's scripts. An error exits with 2, because from busyCheck a 1 means idle.
$ErrorActionPreference = 'Stop'
$ProgressPreference = 'SilentlyContinue'
try { [Console]::OutputEncoding = New-Object Text.UTF8Encoding $false } catch { $null = 'There is no console.' }
$global:LASTEXITCODE = 0
try { & "$($args[0]).ps1" } catch {
  [Console]::Error.WriteLine("$_ (line $($_.InvocationInfo.ScriptLineNumber))")
  exit 2
}
# An installer's way of saying that it succeeded, and needs a reboot.
if ($LASTEXITCODE -eq 3010) {
  [IO.File]::WriteAllText("$($args[0]).reboot", 'true')
  exit 0
}
exit $LASTEXITCODE
