function Request-Metadata($Path, $Headers, $Method = 'GET') {
  $answer = Send-Request $Method "http://$(Get-Value metadata-address)/$Path" $Headers $null $null 5
  if ($answer.Status -ne 200) { throw "Instance metadata answered $Path with HTTP $($answer.Status)." }
  $answer.Text
}

# The image's route lasts only until the network is reconfigured, as by a container network's virtual switch.
function Set-MetadataRoute {
  $prefix = '169.254.169.254/32'
  $find = { param($Prefix, $Store) Get-NetRoute -DestinationPrefix $Prefix -PolicyStore $Store -ErrorAction SilentlyContinue | Sort-Object RouteMetric }
  $active = @(& $find $prefix ActiveStore)
  $stored = @(& $find $prefix PersistentStore)
  if ($active -and $stored.InterfaceIndex -contains $active[0].InterfaceIndex) { return }
  $model = @($active + @(& $find 0.0.0.0/0 ActiveStore))[0]
  if (-not $model) { return }
  foreach ($store in 'PersistentStore', 'ActiveStore') {
    Remove-NetRoute -DestinationPrefix $prefix -PolicyStore $store -Confirm:$false -ErrorAction SilentlyContinue
  }
  # With no store named, it goes into both.
  $null = New-NetRoute -DestinationPrefix $prefix -InterfaceIndex $model.InterfaceIndex -NextHop $model.NextHop -RouteMetric 1
}

# The rule blocks everyone but those whom this list denies. A user that a step has yet to create is let in once it exists.
function Get-GuardedUsers {
  $exempt = foreach ($name in Get-Lines guard-users) {
    $user = Get-LocalUser -Name $name -ErrorAction SilentlyContinue
    if ($user) { "(D;;CC;;;$($user.SID))" }
  }
  "O:LSD:(D;;CC;;;SY)(D;;CC;;;BA)$($exempt -join '')(A;;CC;;;WD)"
}

function Set-GuardRule {
  if (Get-NetFirewallProfile -PolicyStore ActiveStore | Where-Object { "$($_.Enabled)" -ne 'True' }) {
    throw 'The metadata guard needs Windows Firewall. Turn on all its profiles, or set bootstrap.metadataGuard: false.'
  }
  $users = Get-GuardedUsers
  $rule = Get-NetFirewallRule -Name muster-guard -ErrorAction SilentlyContinue
  if ($rule -and "$($rule.Enabled)" -eq 'True' -and $users -eq (Get-Value guard-rule)) { return }
  if ($rule) {
    Set-NetFirewallRule -Name muster-guard -Enabled True -LocalUser $users
  } else {
    $addresses = Get-Lines guard-addresses | ForEach-Object { [Net.Dns]::GetHostAddresses($_) } | ForEach-Object { "$_" }
    $null = New-NetFirewallRule -Name muster-guard -DisplayName 'Muster metadata guard' -Direction Outbound -Action Block -Protocol TCP -RemoteAddress $addresses -RemotePort (Get-Lines guard-ports) -LocalUser $users
  }
  Set-Value guard-rule $users
}

function Update-Route { try { Set-MetadataRoute } catch { Write-Note "can't keep the route to metadata: $_" } }

# Puts back the route and the rule, if something took them.
function Update-Network {
  Update-Route
  if (-not (Test-Value guard-addresses)) { return }
  $status = 'on'
  try {
    Set-GuardRule
    # A rule for an address at which nothing answers guards nothing.
    if ((Get-Value guard) -ne 'on') { $null = Get-InstanceId }
  } catch {
    $status = 'failed'
    $script:guardProblem = "$_"
  }
  if ($status -eq (Get-Value guard)) { return }
  Set-Value guard $status
  if ($status -eq 'failed') { Write-Note $guardProblem }
}

# A node that has joined reports a failure. Inline, user data holds credentials that anyone could read.
function Protect-Metadata {
  if (Test-Value url) { return Update-Network }
  Invoke-Patiently {
    Update-Network
    if ((Get-Value guard) -eq 'failed') { throw $guardProblem }
  }
}

# Windows PowerShell logs the text of a script that decodes base64, and so the credentials in inline user data.
function Clear-UserData {
  if ((Test-Value url) -or -not [IO.Directory]::GetFiles($credentials)) { return }
  Invoke-Program wevtutil.exe @('cl', 'Microsoft-Windows-PowerShell/Operational')
}
