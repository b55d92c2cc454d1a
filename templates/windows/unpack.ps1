# Runs the script that $packed holds in gzip and base64.
$ErrorActionPreference = 'Stop'
$stream = [IO.Compression.GZipStream]::new([IO.MemoryStream]::new([Convert]::FromBase64String($packed)), [IO.Compression.CompressionMode]::Decompress)
& ([scriptblock]::Create([IO.StreamReader]::new($stream).ReadToEnd()))
