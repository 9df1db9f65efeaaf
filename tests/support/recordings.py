"""The real recordings, each analysed at most once per test session."""

import pytest

import crowdwatch

# At module level, because pytest creates a separate fixture for each module that imports it.
_analysis_cache = {}


@pytest.fixture(scope="session")
def analysed(data, tmp_path_factory):
    """A function from a recording's name, such as "staged-busy", to its results and their output directory."""

    def analyze_recording(name):
        if name not in _analysis_cache:
            (source,) = [*data.glob(f"*/{name}.mp4"), *data.glob(f"tracks/{name}.csv")]
            output_directory = tmp_path_factory.mktemp(name)
            _analysis_cache[name] = crowdwatch.analyze(source, output_directory), output_directory
        return _analysis_cache[name]

    return analyze_recording
