# Turns clang's syntax tree of a header into a line of probe.cc for each thing that it declares.

# A record's members, with those of the unnamed records inside it: "src", "src.info" and so on.
def members:
  reduce .inner[]? as $child ({all: [], nested: []};
    if $child.kind == "RecordDecl" then .nested = ($child | members)
    elif $child.kind != "FieldDecl" then .
    elif $child.name == null then .all += .nested | .nested = []
    else .all += [$child.name, "\($child.name).\(.nested[])"] | .nested = []
    end)
  | .all;

# What comes before the marker is the system's.
(.inner | .[(map(.name) | index("end_of_system_headers")) + 1:]) as $declarations
| range($declarations | length) as $place
| $declarations[$place]
| select(.isImplicit | not)
| (if .name then "\(.tagUsed // "enum") \(.name)" else $declarations[$place + 1].name end) as $type
| if .kind == "TypedefDecl" or .kind == "FunctionDecl" then "\(.kind[:-4] | ascii_upcase)(\(.name));"
  elif .kind == "EnumDecl" then "SIZE(\($type));", (.inner[] | select(.name) | "CONSTANT(\(.name));")
  elif .kind == "RecordDecl" then select(.completeDefinition) | "SIZE(\($type));", "MEMBER(\($type), \(members[]));"
  else error("a \(.kind) cannot be probed")
  end
