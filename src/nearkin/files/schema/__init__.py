"""One schema for a table: what each column holds, and how its cells are written.

Reading has three steps. `batches` finds the form of every cell and counts the forms. `inference`
decides the schema from those counts, once. `conversion` reads each cell under the schema, whatever
the other cells are. The file reader and the table models both read text this way.
"""
