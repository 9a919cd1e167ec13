"""What to tell the owners of jobs that ask for Windows by its old names."""

import re

_OLD_SPELLINGS = {
    r'substr\s*\(\s*((?:TARGET\.)?OpSys)\s*,\s*0\s*,\s*[1-5]\s*\)\s*==\s*"WINNT"': r'\1 == "WINDOWS"',
    r'(\bOpSys\s*=\??=\s*)"WINNT\d*"': r'\1"WINDOWS"',
    r'(\bregexp\s*\(\s*"\^?)WINNT[^"]*"': r'\1WINDOWS"',
    r'(\bArch\s*=\??=\s*)"INTEL"': r'\1"X86_64"',
}


def modernised(requirements: str) -> str:
    """With today's names for Windows and for the processors that run 32-bit programs."""
    for old, new in _OLD_SPELLINGS.items():
        requirements = re.sub(old, new, requirements, flags=re.IGNORECASE)
    return requirements
