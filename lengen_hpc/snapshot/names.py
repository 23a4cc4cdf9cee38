"""The prefix of the stored name of one of this package's files."""

from lengen_hpc.store.dependency_names import encode_name

OWN_SOURCE = encode_name("package file")
