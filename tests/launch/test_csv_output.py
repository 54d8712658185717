"""Tables that a command writes."""

import io

import numpy as np
import pandas as pd

from fedrig.launch.terminal.csv_output import write_csv


def test_csv_output_keeps_text_as_text():
    frame = pd.DataFrame({"@a": ["-x", 'say "hi"', None], "b": [-1.5, np.nan, 2]})
    write_csv(frame, file := io.BytesIO())
    assert file.getvalue() == b'\'@a,b\n"\'-x",-1.5\n"say ""hi""",\n,2\n'
