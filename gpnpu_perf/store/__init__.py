"""The store: many traces, parsed once, as a folder of Parquet. Also the `cache` of large files.

A segment is a few traces, with a file in each table's folder. Segments never change. The index
lists those that count, and replacing it is the one step that commits a write.
"""
