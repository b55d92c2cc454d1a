# Reads a JSON list of scripts, and prints for each what it uses: syntax, commands, parameters, types and members.
using namespace System.Management.Automation.Language

$results = foreach ($source in ConvertFrom-Json ([Console]::In.ReadToEnd())) {
  $tokens = $errors = $null
  $root = [Parser]::ParseInput($source, [ref]$tokens, [ref]$errors)
  $uses = [Collections.Generic.List[string]]::new()
  foreach ($fault in $errors) { $uses.Add("error $($fault.Message)") }
  $waiting = [Collections.Generic.Queue[Token]]::new([Token[]]$tokens)
  while ($waiting.Count) {
    $token = $waiting.Dequeue()
    foreach ($inner in $token.NestedTokens) { $waiting.Enqueue($inner) }
    $uses.Add("token $($token.Kind)")
    if ($token.Kind -eq 'Number' -and $token.Text -notmatch '^-?(0x[\da-f]+|[\d.]+)[ld]?([kmgtp]b)?$') { $uses.Add("number $($token.Text)") }
    if ($token -is [StringExpandableToken] -and $token.Text -cmatch '`[eu]') { $uses.Add("escape $($Matches[0])") }
  }
  foreach ($node in $root.FindAll({ $true }, $true)) {
    $uses.Add("syntax $($node.GetType().Name)")
    if ($node.Background) { $uses.Add('syntax Background') }
    if ($node -is [FunctionDefinitionAst]) { $uses.Add("function $($node.Name)") }
    if ($node -is [VariableExpressionAst]) { $uses.Add("variable $($node.VariablePath.UserPath)") }
    if ($node -is [TypeExpressionAst] -or $node -is [TypeConstraintAst]) { $uses.Add("type $($node.TypeName.FullName)") }
    if ($node -is [InvokeMemberExpressionAst]) {
      $owner = if ($node.Static) { "$($node.Expression.TypeName.FullName)::" }
      $uses.Add("method $owner$($node.Member)/$(@($node.Arguments | Where-Object { $_ }).Count)")
    }
    if ($node -is [CommandAst] -and ($name = $node.GetCommandName())) {
      $uses.Add("command $name")
      foreach ($element in $node.CommandElements) {
        if ($element -is [CommandParameterAst]) { $uses.Add("parameter $name -$($element.ParameterName)") }
      }
      if ($name -eq 'New-Object') { $uses.Add("type $($node.CommandElements[1])") }
      if ($name -eq 'Join-Path' -and $node.CommandElements.Count -gt 3) { $uses.Add('parameter Join-Path -AdditionalChildPath') }
    }
  }
  , @($uses | Sort-Object -Unique -CaseSensitive)
}
ConvertTo-Json @($results) -Depth 3 -Compress
