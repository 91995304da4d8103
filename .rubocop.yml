AllCops:
  # That of Puppet 7's own packages.
  TargetRubyVersion: 2.7
  NewCops: enable
  SuggestExtensions: false
