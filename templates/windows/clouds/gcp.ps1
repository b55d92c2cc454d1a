function Get-Metadata($Path) { (Request-Metadata "computeMetadata/v1/instance/$Path" @{ 'Metadata-Flavor' = 'Google' }).Trim() }

function Get-InstanceId { Get-Metadata id }

# What was installed is named by its launch.
function Get-Attestation { Get-Metadata "service-accounts/default/identity?audience=muster-launch:$(Get-Value installed)&format=full" }

function Test-SpotNotice { (Get-Metadata preempted) -eq 'TRUE' }

function Get-NoticePaths { 'maintenance-event' }
