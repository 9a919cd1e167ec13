"""Submit files, turned into clusters without an object for each job.

`clusters` reads the file. At each `queue` statement, `items` finds the rows and `sweep` expands a command
for all of the statement's jobs at once, into a `series`. The rules in `program`, `files`, `resources`,
`policy` and `requirements` map series of text to series of attributes in a `draft`, which `checks`
compares with the file system. So each rule runs once, once a row or once a job, as its inputs demand.
"""
