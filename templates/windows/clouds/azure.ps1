function Get-Metadata($Path) { Request-Metadata "metadata/$Path" @{ Metadata = 'true' } }

function Get-ComputeField($Name) { (Get-Metadata "instance/compute/${Name}?api-version=2021-02-01&format=text").Trim() }

function Get-InstanceId { (Get-ComputeField vmId).ToLowerInvariant() }

function Get-Attestation { (ConvertFrom-Json (Get-Metadata 'attested/document?api-version=2020-09-01')).signature }

# An event lists every machine that it concerns, and may be a neighbour's.
function Test-SpotNotice {
  $events = (ConvertFrom-Json (Get-Metadata 'scheduledevents?api-version=2020-07-01')).Events
  $events | Where-Object { $_.EventType -eq 'Preempt' -and $_.Resources -contains (Get-ComputeField name) }
}

function Get-NoticePaths { 'instance/compute/name?api-version=2021-02-01&format=text', 'scheduledevents?api-version=2020-07-01' }
