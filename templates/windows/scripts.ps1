# Runs the user's scripts, each in a process of its own. Their output stays in memory until it is masked.
$secrets = @()

function Get-ScriptVariables {
  $variables = @{
    MUSTER_NODE_ID = Get-Value node-id
    MUSTER_NODE_NAME = Get-Value node-name
    MUSTER_ZONE = Get-Value zone
    MUSTER_CREDENTIALS = $credentials
    MUSTER_WAIT_IDLE = Join-Path $state wait-idle.ps1
    MUSTER_SHARED_FS = if (Test-Value shared-fs) { Get-MountPoint (Get-Value shared-fs) } else { '' }
  }
  if (Test-Value ca.pem) { $variables.MUSTER_CA_BUNDLE = Join-Path $state ca.pem }
  foreach ($name in 'http', 'https', 'no') {
    if (Test-Value "$name-proxy") { $variables["${name}_proxy"] = Get-Value "$name-proxy" }
  }
  foreach ($path in Get-Numbered "$state/env") {
    $name, $value = [IO.File]::ReadAllText($path) -split '=', 2
    $variables[$name] = $value
  }
  $variables
}

function Get-MountPoint($Destination) { [IO.Path]::GetFullPath("$env:SystemDrive$Destination") }

function Start-Script($Path) {
  # Windows PowerShell reads a script as UTF-8 only after a byte-order mark, which this encoding writes.
  if (-not [IO.File]::Exists("$Path.ps1")) {
    Set-Value "$([IO.Path]::GetFileName($Path)).ps1" ([byte[]]([Text.Encoding]::UTF8.GetPreamble() + [IO.File]::ReadAllBytes($Path))) ([IO.Path]::GetDirectoryName($Path))
  }
  $start = [Diagnostics.ProcessStartInfo]::new('powershell.exe', "$shellOptions -File `"$(Join-Path $state run.ps1)`" `"$Path`"")
  $start.UseShellExecute = $false
  $start.WorkingDirectory = Get-MountPoint /
  $start.RedirectStandardInput = $start.RedirectStandardOutput = $start.RedirectStandardError = $true
  $start.StandardOutputEncoding = $start.StandardErrorEncoding = $utf8
  # A step may have installed a program that the next one calls.
  $machinePath = [Environment]::GetEnvironmentVariable('PATH', 'Machine')
  if ($machinePath) { $start.EnvironmentVariables['PATH'] = $machinePath }
  foreach ($pair in (Get-ScriptVariables).GetEnumerator()) { $start.EnvironmentVariables[$pair.Key] = $pair.Value }
  $process = [Diagnostics.Process]::Start($start)
  $process.StandardInput.Close()
  $streams = foreach ($reader in $process.StandardOutput, $process.StandardError) {
    $buffer = New-Object char[] 16384
    @{ Reader = $reader; Buffer = $buffer; Reading = $reader.ReadAsync($buffer, 0, $buffer.Length); Text = ''; Cut = $false }
  }
  @{ Process = $process; Streams = $streams }
}

# Keeps the end of each stream apart, since mixing them could split a secret. Gives false once both have ended.
function Read-Output($Job) {
  $open = @($Job.Streams | Where-Object { $_.Reading })
  if (-not $open) { return $false }
  $index = [Threading.Tasks.Task]::WaitAny([Threading.Tasks.Task[]]@($open | ForEach-Object { $_.Reading }), 200)
  if ($index -lt 0) { return $true }
  $stream = $open[$index]
  $count = $stream.Reading.Result
  $stream.Text += [string]::new($stream.Buffer, 0, $count)
  if ($stream.Text.Length -gt 32768) {
    $stream.Text = $stream.Text.Substring($stream.Text.Length - 32768)
    $stream.Cut = $true
  }
  $stream.Reading = if ($count) { $stream.Reader.ReadAsync($stream.Buffer, 0, $stream.Buffer.Length) } else { $null }
  $true
}

# Gives whether the script ended in time. What it left running may hold its streams open for ever.
function Wait-Script($Job, $Milliseconds) {
  $watch = [Diagnostics.Stopwatch]::StartNew()
  while (-not $Job.Process.HasExited) {
    if ($watch.ElapsedMilliseconds -ge $Milliseconds) { return $false }
    if (-not (Read-Output $Job)) { $null = $Job.Process.WaitForExit(200) }
  }
  $watch.Restart()
  while ($watch.ElapsedMilliseconds -lt 2000 -and (Read-Output $Job)) { }
  $true
}

function Hide-Secrets($Text) {
  $Text = $Text.Replace("`0", '') -replace '\r\n?', "`n"
  foreach ($secret in $secrets) {
    $Text = $Text.Replace($secret, '********')
    # Windows PowerShell breaks long lines at the console's width.
    if ($secret.Length -le 4096) {
      $Text = $Text -creplace (($secret.ToCharArray() | ForEach-Object { [regex]::Escape("$_") }) -join '\n?'), '********'
    }
  }
  $Text
}

function Get-Output($Job) {
  # A line that was cut may start in the middle of a secret.
  $texts = foreach ($stream in $Job.Streams) { if ($stream.Cut) { $stream.Text -replace '^.*\n?' } else { $stream.Text } }
  ($texts | ForEach-Object { Hide-Secrets $_ }) -join ''
}

# Only a clear "no work" is idle: a check that breaks or hangs must not cost anyone a job.
function Test-Idle {
  if (-not (Test-Value busy-check)) { return $true }
  $job = $null
  try {
    $job = Start-Script "$state/busy-check"
    if (Wait-Script $job 20000) { return $job.Process.ExitCode -eq 1 }
    Invoke-Program taskkill.exe @('/F', '/T', '/PID', $job.Process.Id)
  } catch { Write-Note "busyCheck: $_" } finally { if ($job) { $job.Process.Dispose() } }
  $false
}

# Nothing goes on until the boot id has changed, however long the shutdown takes.
function Restart-Node($Folder) {
  Set-Value rebooting (Get-BootId) $Folder
  Write-Note rebooting
  try { Invoke-Program shutdown.exe @('/r', '/f', '/t', '0', '/d', 'p:4:2') } catch {
    # These two say that a shutdown is under way already.
    if ($LASTEXITCODE -notin 1115, 1190) {
      Remove-Path "$Folder/rebooting"
      throw
    }
  }
  exit 0
}
