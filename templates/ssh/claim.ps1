# The claim says whose node this host is. It is on the host so that it holds across crashes, replicas and clusters.
$claim = Join-Path $base claim

function Test-Mark($Name) { Test-Value $Name $claim }
function Set-Mark($Name, $Value = '') { Set-Value $Name $Value $claim }
