"""Tell a table's rows from what surrounds them: titles, extra header rows, notes and totals."""
