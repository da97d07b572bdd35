"""DataFrames as plain Python values, which compare the same whatever the engine."""

import pandas as pd


def records(frame):
    return [
        {name: None if pd.isna(value) else value for name, value in row.items()}
        for row in frame.to_dict("records")
    ]


def values(frame):
    return [tuple(row.values()) for row in records(frame)]
