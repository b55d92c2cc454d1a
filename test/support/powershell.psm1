# Stands in for the cmdlets that only Windows has. Each takes only parameters that the real one documents, and keeps
# what it was given as a file under $env:WINDOWS_STATE.
function Save-Fact($Name, $Value) {
  $null = New-Item -ItemType File -Force "$env:WINDOWS_STATE/$Name" -Value (ConvertTo-Json $Value -Depth 5)
}
function Read-Fact($Name) { Get-Item "$env:WINDOWS_STATE/$Name" -ErrorAction Ignore | ForEach-Object { ConvertFrom-Json ([IO.File]::ReadAllText($_)) } }
function Remove-Fact($Name) { Remove-Item "$env:WINDOWS_STATE/$Name" -ErrorAction Ignore }

function Get-CimInstance([ValidateSet('Win32_Process', 'Win32_ComputerSystem')]$ClassName, [Parameter()]$Filter) {
  @{ CreationDate = [DateTime]::new(2026, 1, 1).AddHours((Read-Fact boots)); TotalPhysicalMemory = 8GB; NumberOfLogicalProcessors = 4 }
}
function Rename-Computer([Parameter(Mandatory)][ValidatePattern('^(?!\d+$)[a-z\d-]{1,15}$')]$NewName, [switch]$Force) { Save-Fact name $NewName }
function Get-LocalUser([Parameter()]$Name) { Read-Fact "users/$Name" }

function New-ScheduledTaskAction([Parameter(Mandatory)]$Execute, $Argument) { "$Execute $Argument" }
function New-ScheduledTaskTrigger([switch]$AtStartup, [switch]$Once, [datetime]$At, [Parameter()][timespan]$RepetitionInterval) { if ($AtStartup) { 'startup' } else { 'timer' } }
function New-ScheduledTaskSettingsSet([Parameter()][timespan]$ExecutionTimeLimit, [ValidateRange(0, 10)]$Priority, [ValidateSet('Parallel', 'Queue', 'IgnoreNew')]$MultipleInstances,
  [switch]$StartWhenAvailable, [switch]$AllowStartIfOnBatteries, [switch]$DontStopIfGoingOnBatteries) { "$ExecutionTimeLimit" }
function Register-ScheduledTask([Parameter(Mandatory)]$TaskName, $Action, $Trigger, $Settings, $User, [ValidateSet('Limited', 'Highest')]$RunLevel, [switch]$Force) {
  $null = New-Item -ItemType File -Force "$env:WINDOWS_STATE/commands/$TaskName" -Value "exec $Action"
  Save-Fact "tasks/$TaskName" @{ triggers = $Trigger; user = $User; limit = $Settings }
}
function Get-ScheduledTask([Parameter()]$TaskName) { Read-Fact "tasks/$TaskName" }
function Start-ScheduledTask([Parameter(Mandatory)]$TaskName) { launch-task.sh $TaskName }
function Unregister-ScheduledTask {
  [CmdletBinding(SupportsShouldProcess, ConfirmImpact = 'High')]param($TaskName)
  if ($PSCmdlet.ShouldProcess($TaskName)) { Remove-Item "$env:WINDOWS_STATE/tasks/$TaskName", "$env:WINDOWS_STATE/commands/$TaskName" -Confirm:$false }
}

function Get-NetRoute([Parameter()]$DestinationPrefix, [ValidateSet('ActiveStore', 'PersistentStore')]$PolicyStore) {
  Read-Fact "routes/$PolicyStore-$($DestinationPrefix -replace '/', '_')"
}
function Remove-NetRoute {
  [CmdletBinding(SupportsShouldProcess)]param($DestinationPrefix, [ValidateSet('ActiveStore', 'PersistentStore')]$PolicyStore)
  Remove-Fact "routes/$PolicyStore-$($DestinationPrefix -replace '/', '_')"
}
function New-NetRoute([Parameter(Mandatory)]$DestinationPrefix, [Parameter(Mandatory)][uint32]$InterfaceIndex, $NextHop, $RouteMetric) {
  if (Get-NetRoute $DestinationPrefix ActiveStore) { throw 'Instance MSFT_NetRoute already exists' }
  foreach ($store in 'ActiveStore', 'PersistentStore') {
    Save-Fact "routes/$store-$($DestinationPrefix -replace '/', '_')" @{ InterfaceIndex = $InterfaceIndex; NextHop = $NextHop }
  }
}

function Get-NetFirewallProfile([Parameter()]$PolicyStore) { @{ Enabled = if (Read-Fact firewall-off) { 'False' } else { 'True' } } }
function Get-NetFirewallRule([Parameter()]$Name) { Read-Fact "rules/$Name" }
function New-NetFirewallRule($Name, [Parameter(Mandatory)]$DisplayName, [ValidateSet('Inbound', 'Outbound')]$Direction, [ValidateSet('Allow', 'Block')]$Action,
  $Protocol, [string[]]$RemoteAddress, [string[]]$RemotePort, $LocalUser) {
  Save-Fact "rules/$Name" (@{ Enabled = 'True' } + $PSBoundParameters)
}
function Set-NetFirewallRule([Parameter(Mandatory)]$Name, [ValidateSet('True', 'False')]$Enabled, $LocalUser) {
  $rule = Read-Fact "rules/$Name"
  $rule.Enabled, $rule.LocalUser = $Enabled, $LocalUser
  Save-Fact "rules/$Name" $rule
}

function Get-SmbGlobalMapping([Parameter()]$RemotePath) { Read-Fact "mappings/$($RemotePath -replace '\\', '_')" }
function New-SmbGlobalMapping([Parameter(Mandatory)]$RemotePath, [Parameter(Mandatory)][pscredential]$Credential, [bool]$Persistent, [bool]$RequirePrivacy) {
  if ($Credential.UserName -notmatch '[\\@]') { throw 'A specified logon session does not exist.' }
  $hash = [Convert]::ToHexString([Security.Cryptography.SHA256]::HashData([Text.Encoding]::UTF8.GetBytes($Credential.GetNetworkCredential().Password)))
  Save-Fact "mappings/$($RemotePath -replace '\\', '_')" @{ user = $Credential.UserName; passwordHash = $hash.ToLower(); persistent = $Persistent }
}
function Remove-SmbGlobalMapping([Parameter(Mandatory)]$RemotePath, [switch]$Force) { Remove-Fact "mappings/$($RemotePath -replace '\\', '_')" }
