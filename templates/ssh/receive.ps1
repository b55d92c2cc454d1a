# The only script on a Windows host's command line. Standard input has one base64 value a line: a script, then its
# arguments, and last a dot, without which nothing runs.
$ErrorActionPreference = 'Stop'
$lines = @($input)
if ($lines[-1] -ne '.') { exit 1 }
$script, $values = $lines[0..($lines.Count - 2)] | ForEach-Object { [Text.Encoding]::UTF8.GetString([Convert]::FromBase64String($_)) }
try { & ([scriptblock]::Create($script)) @values } catch {
  "muster-host error $_"
  exit 1
}
exit 0
