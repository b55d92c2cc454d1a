# What Muster asks of a Windows host. Each request ends by printing the host's state.
$request, $id, $given = $args

# A reservation that was never used lapses after five minutes.
function Test-Claimed {
  (Test-Mark record) -and ((Test-Mark configured) -or [IO.File]::GetLastWriteTimeUtc("$claim/record").AddMinutes(5) -gt [DateTime]::UtcNow)
}

# The phase, and any detail after a space.
function Get-Phase {
  if (-not (Test-Claimed)) {
    if (Test-Path -LiteralPath $state) { return "unfit it has a node that no claim accounts for, in $state" }
    return 'free'
  }
  if (-not (Test-Mark configured)) { return 'reserved' }
  if (Test-Mark stuck) { return "stuck $(Get-Value stuck $claim)" }
  if (Test-Mark release.ps1) { return 'going' }
  if (Test-Mark broken) { return "failed $(Get-Value broken $claim)" }
  if (-not (Test-Mark started)) { return 'configuring' }
  # A node that has joined reports its failure itself, and says more.
  if ((Test-Value failed) -and -not ((Test-Value url) -and (Test-Value node-id))) {
    return "failed the boot failed at $(@(Get-Lines failed)[1])"
  }
  if (Test-Value ready) { 'running' } else { 'starting' }
}

# The user data's last line holds its secrets, which must not be part of a script.
function Install-Bootstrap {
  Set-Mark configured
  $end = $given.TrimEnd().LastIndexOf("`n")
  $more = @{ 'instance-id' = $id }
  foreach ($word in $given.Substring($end).Trim() -split ' ' -ne '#') {
    $path, $encoded = $word -split '=', 2
    $more[$path] = [Convert]::FromBase64String($encoded)
  }
  try { $null = & ([scriptblock]::Create($given.Substring(0, $end))) $more } catch {
    Set-Mark broken "the bootstrap could not be installed: $_"
  }
  Set-Mark started
}

function Start-Release {
  if ((Test-Mark released) -or -not (Test-Mark configured)) {
    Remove-Task muster-release $claim
    Remove-Path "$claim/record"
    Remove-Path $claim
  } elseif (Get-ScheduledTask -TaskName muster-release -ErrorAction SilentlyContinue) {
    if (-not (Test-Rebooting $claim)) { Start-ScheduledTask -TaskName muster-release }
  } else {
    Set-Mark release.ps1 $given
    Start-Task muster-release (Join-Path $claim release.ps1)
  }
}

if ($request -eq 'reserve') { Initialize-Base }
$lock = $null
for ($tries = 0; (Test-Path -LiteralPath $base) -and -not ($lock = Open-Lock "$base/host.lock"); $tries++) {
  if ($tries -gt 100) { throw "$base can't be locked. The user must be an administrator." }
  Start-Sleep -Milliseconds 200
}
try {
  if ($request -eq 'reserve' -and (Get-Phase) -eq 'free') {
    Remove-Path $claim
    Set-Mark record $given
  }
  if ((Test-Claimed) -and (Get-Value record $claim).StartsWith("$id ")) {
    if ($request -eq 'configure' -and (Get-Phase) -in 'reserved', 'configuring') { Install-Bootstrap }
    if ($request -eq 'release') { Start-Release }
    if ($request -eq 'console') {
      [Console]::Out.WriteLine("muster-host console $([Convert]::ToBase64String($utf8.GetBytes(((Get-Lines bootstrap.log $base | Select-Object -Last 500) -join "`n"))))")
    }
  }
  $system = Get-CimInstance -ClassName Win32_ComputerSystem
  $facts = @(
    if (Test-Claimed) { "record $(Get-Value record $claim)" }
    if (Test-Value suspect $base) { 'suspect true' }
    "cpu $($system.NumberOfLogicalProcessors)"
    "memory $([Math]::Floor($system.TotalPhysicalMemory / 1MB))"
    "phase $(Get-Phase)"
  )
  # Written directly, since PowerShell's own output may break long lines.
  foreach ($fact in $facts) { [Console]::Out.WriteLine("muster-host $fact") }
} finally { if ($lock) { $lock.Dispose() } }
