# What the installer, the program and an own host's scripts all use.
$ErrorActionPreference = 'Stop'
$ProgressPreference = 'SilentlyContinue'
# Not under ProgramData, where any user could make the folder first.
$base = Join-Path $env:ProgramFiles Muster
$state = Join-Path $base node
$credentials = Join-Path $state credentials
$logFile = Join-Path $base bootstrap.log
$utf8 = New-Object Text.UTF8Encoding $false
$shellOptions = '-NoProfile -NonInteractive -ExecutionPolicy Bypass'

function Test-Value($Name, $Folder = $state) { Test-Path -LiteralPath "$Folder/$Name" }

function Get-Value($Name, $Folder = $state) {
  if (Test-Value $Name $Folder) { $utf8.GetString([IO.File]::ReadAllBytes("$Folder/$Name")) } else { '' }
}

function Get-Lines($Name, $Folder = $state) { (Get-Value $Name $Folder) -split "`n" | Where-Object { $_ } }

# Takes text or bytes. A power cut leaves the old value or the new one.
function Set-Value($Name, $Value, $Folder = $state) {
  $path = "$Folder/$Name"
  if ($Value -isnot [byte[]]) { $Value = $utf8.GetBytes("$Value") }
  $null = [IO.Directory]::CreateDirectory([IO.Path]::GetDirectoryName($path))
  $file = [IO.File]::Create("$path~")
  try {
    $file.Write($Value, 0, $Value.Length)
    $file.Flush($true)
  } finally { $file.Dispose() }
  if ([IO.File]::Exists($path)) { [IO.File]::Replace("$path~", $path, [NullString]::Value) } else { [IO.File]::Move("$path~", $path) }
}

# The paths of a folder's numbered items, in order.
function Get-Numbered($Folder) {
  if (Test-Path -LiteralPath $Folder) { [IO.Directory]::GetFiles($Folder) -match '[\\/]\d{4}$' | Sort-Object }
}

function Remove-Path($Path) { if (Test-Path -LiteralPath $Path) { Remove-Item -LiteralPath $Path -Recurse -Force } }

function Write-Note($Text) {
  try {
    if ([IO.FileInfo]::new($logFile).Length -gt 8MB) { Move-Item -LiteralPath $logFile -Destination "$logFile.old" -Force }
    [IO.File]::AppendAllText($logFile, "$([DateTime]::UtcNow.ToString('s'))Z $Text`r`n")
  } catch {
    # A full disk must not stop the agent.
  }
}

# Calls a function of a part that the pool may not use.
function Invoke-Optional($Name) { if (Test-Path "function:$Name") { & $Name @args } }

# Windows PowerShell would take a program's first line on standard error for a failure.
function Invoke-Program($Name, $Arguments) {
  $program = @(Get-Command $Name -CommandType Application)[0]
  $ErrorActionPreference = 'Continue'
  $said = & $program @Arguments 2>&1
  if ($LASTEXITCODE) { throw "$Name failed with exit code ${LASTEXITCODE}: $said" }
}

# Leaves access to SYSTEM and Administrators alone. They go by SID, because their names are translated.
function Protect-Path($Path) {
  $rights = if ([IO.Directory]::Exists($Path)) { '(OI)(CI)F' } else { 'F' }
  Invoke-Program icacls.exe @($Path, '/inheritance:r', '/grant:r', "*S-1-5-18:$rights", "*S-1-5-32-544:$rights")
}

function Initialize-Base {
  $null = [IO.Directory]::CreateDirectory($base)
  Protect-Path $base
}

# The System process's start. Unlike LastBootUpTime, it stays the same when the clock is set.
function Get-BootId { "$((Get-CimInstance -ClassName Win32_Process -Filter 'ProcessId=4').CreationDate.ToFileTimeUtc())" }

function Test-Rebooting($Folder) { (Test-Value rebooting $Folder) -and (Get-Value rebooting $Folder) -eq (Get-BootId) }

# Gives nothing while another process has the lock.
function Open-Lock($Path) { try { [IO.File]::Open($Path, 'OpenOrCreate', 'ReadWrite', 'None') } catch { $null } }

# Runs a script as SYSTEM: now, after every boot, and within a minute of whenever it ends.
function Start-Task($Name, $Script) {
  $action = New-ScheduledTaskAction -Execute powershell.exe -Argument "$shellOptions -File `"$Script`""
  $minute = [TimeSpan]::FromMinutes(1)
  $triggers = (New-ScheduledTaskTrigger -AtStartup), (New-ScheduledTaskTrigger -Once -At (Get-Date) -RepetitionInterval $minute)
  # By default, a task has a low priority and is ended after three days.
  $settings = New-ScheduledTaskSettingsSet -ExecutionTimeLimit ([TimeSpan]::Zero) -Priority 4 -MultipleInstances IgnoreNew -StartWhenAvailable -AllowStartIfOnBatteries -DontStopIfGoingOnBatteries
  $null = Register-ScheduledTask -TaskName $Name -Action $action -Trigger $triggers -Settings $settings -User SYSTEM -RunLevel Highest -Force
  Start-ScheduledTask -TaskName $Name
}
