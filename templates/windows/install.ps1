# The user data itself. It stores the program and its settings, and leaves the rest to a scheduled task.

# $Launch names the launch or node. Some clouds run user data on every boot.
function Install-Node($Launch, $Values) {
  if ((Get-Value installed) -cne $Launch) {
    Initialize-Base
    # The image may have been made from a node.
    Remove-Task muster-node $state
    Remove-Path $state
    $null = [IO.Directory]::CreateDirectory($credentials)
    foreach ($name in $Values.Keys) { Set-Value $name $Values[$name] }
    Set-Value installed $Launch
  }
  Start-Task muster-node (Join-Path $state node.ps1)
}
