# Reports each function that may yield but is not marked fiber_fn. The input is formatted C.

function record_call(callee) {
    calls[FILENAME ":" FNR ": " function_name, callee] = FILENAME SUBSEP function_name
}

function get_called_name(text) {
    match(text, /[A-Za-z_0-9]+\(/)
    return substr(text, RSTART, RLENGTH - 1)
}

# Whether `callee` may yield, when `caller` in `file` calls it.
function may_yield(file, caller, callee,    name) {
    if (callee ~ /^[.>]/) {
        name = substr(callee, 2)
        return name in yielding_members || pointer_types["", "", name] in yielding_types
    }
    if ((file, caller, callee) in pointer_types)
        return pointer_types[file, caller, callee] in yielding_types
    return is_marked[(file, callee) in is_marked ? file : "", callee]
}

/^typedef .*fiber_fn/ { yielding_types[get_called_name($0)] }

/^    .*fiber_fn \(\*/ && !in_body {
    match($0, /\(\*[a-z_0-9]+/)
    yielding_members[substr($0, RSTART + 2, RLENGTH - 2)]
}

/^[A-Za-z[].*\(/ && !/^(typedef|G_|static_assert|constexpr)/ {
    function_name = get_called_name($0)
    caller_is_marked = /fiber_fn/
    is_marked[/^(\[\[.*\]\] )?static/ && FILENAME ~ /c$/ ? FILENAME : "", function_name] = /fiber_fn/
    in_signature = 1
}

# Parameters and struct members that point to a named type, which may be a function type.
!in_body {
    for (rest = $0; match(rest, /[A-Z][A-Za-z]+ \*[a-z_0-9]+/); rest = substr(rest, end)) {
        end = RSTART + RLENGTH
        split(substr(rest, RSTART, RLENGTH), declaration, / \*/)
        if (in_signature)
            pointer_types[FILENAME, function_name, declaration[2]] = declaration[1]
        else if (declaration[1] in yielding_types)
            pointer_types["", "", declaration[2]] = declaration[1]
    }
}

/^[{}]/ { in_body = /^{/ }
/^{|;$/ { in_signature = 0 }

in_body && !caller_is_marked {
    if (/g_auto\((Fiber)?Group\)/)
        record_call("fiber_group_clear")
    for (rest = $0; match(rest, /[.>]?[a-z_0-9]+\(/); rest = substr(rest, RSTART + RLENGTH))
        record_call(substr(rest, RSTART, RLENGTH - 1))
}

END {
    for (call in calls) {
        split(call, site, SUBSEP)
        split(calls[call], caller, SUBSEP)
        if (may_yield(caller[1], caller[2], site[2])) {
            print site[1] " calls " site[2] ", so it must be marked fiber_fn"
            found = 1
        }
    }
    exit found
}
