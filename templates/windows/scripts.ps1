# Runs the user's scripts, each in a process of its own. Their output stays in memory until it is masked.
$secrets = @()

function Get-ScriptVariables($Path) {
  $variables = @{
    MUSTER_NODE_ID = Get-Value node-id
    MUSTER_NODE_NAME = Get-Value node-name
    MUSTER_ZONE = Get-Value zone
    MUSTER_CREDENTIALS = if ($Path -match 'early.\d+$') { '' } else { $credentials }
    MUSTER_WAIT_IDLE = Join-Path $state wait-idle.ps1
    MUSTER_SHARED_FS = if (Test-Value shared-fs) { Get-MountPoint (Get-Value shared-fs) } else { '' }
  }
  if (Test-Value ca.pem) { $variables.MUSTER_CA_BUNDLE = Join-Path $state ca.pem }
  foreach ($name in 'http', 'https', 'no') {
    if (Test-Value "$name-proxy") { $variables["${name}_proxy"] = Get-Value "$name-proxy" }
  }
  foreach ($file in Get-Numbered "$state/env") {
    $name, $value = [IO.File]::ReadAllText($file) -split '=', 2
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
  foreach ($pair in (Get-ScriptVariables $Path).GetEnumerator()) { $start.EnvironmentVariables[$pair.Key] = $pair.Value }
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
  # What is left running would block once nobody reads.
  foreach ($stream in $Job.Streams) { if ($stream.Reading) { $null = $stream.Reader.BaseStream.CopyToAsync([IO.Stream]::Null) } }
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
  $texts = foreach ($stream in $Job.Streams) {
    $text = $stream.Text
    # A line that was cut may start in the middle of a secret, and one that is still being written may stop there.
    if ($stream.Cut) { $text = $text -replace '^.*\n?' }
    if (-not $Job.Process.HasExited) { $text = $text.Substring(0, $text.LastIndexOf("`n") + 1) }
    Hide-Secrets $text
  }
  $texts -join ''
}

# Gives the exit code and the output. Only a 1 is idle: a check that breaks or hangs must not cost anyone a job.
function Invoke-BusyCheck {
  if (-not (Test-Value busy-check)) { return 1, '' }
  $job = $null
  try {
    $job = Start-Script "$state/busy-check"
    if (Wait-Script $job 20000) { return $job.Process.ExitCode, (Get-Output $job) }
    Invoke-Program taskkill.exe @('/F', '/T', '/PID', $job.Process.Id)
    124, (Get-Output $job)
  } catch { 2, "$_" } finally { if ($job) { $job.Process.Dispose() } }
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
