"""The lines that match a regular expression. With no reducer there is no shuffle.

mapfold run examples/grep.py examples/data --param 'pattern=[Ff]erry'
"""

import re

import mapfold as mf


def job(*inputs, pattern):
    return mf.union(*inputs).filter(re.compile(pattern).search)
