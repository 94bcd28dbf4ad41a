-- Format 2 has the same tables. This step is recorded so that an older release, which would misread the new kinds of
-- row, refuses to start.
SELECT;
