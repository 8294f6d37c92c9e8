"""Hand the build to pbr, which takes the version from git."""

import setuptools

setuptools.setup(pbr=True)
