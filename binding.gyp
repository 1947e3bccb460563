# This file stays out of the tarball, because package managers take it for an install script.
{
  "includes": ["native/addon.gypi"]
}
