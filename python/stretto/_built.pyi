# The build writes the module itself.
torch_version: str
version: str
