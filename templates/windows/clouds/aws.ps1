# IMDSv2.
function Get-Metadata($Path) {
  $session = Request-Metadata latest/api/token @{ 'X-aws-ec2-metadata-token-ttl-seconds' = '60' } PUT
  Request-Metadata "latest/$Path" @{ 'X-aws-ec2-metadata-token' = $session }
}

function Get-InstanceId { (Get-Metadata meta-data/instance-id).Trim() }

function Get-Attestation {
  $document = [Convert]::ToBase64String($utf8.GetBytes((Get-Metadata dynamic/instance-identity/document)))
  "$document.$((Get-Metadata dynamic/instance-identity/signature) -replace '\s')"
}

function Test-SpotNotice { Get-Metadata meta-data/spot/instance-action }

function Get-NoticePaths { 'meta-data/events/recommendations/rebalance', 'meta-data/events/maintenance/scheduled' }
