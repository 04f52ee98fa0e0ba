-- A CGI program with planted bugs, which lighttpd runs. It keeps notes in files.

local function read_fields()
    local body = io.read(tonumber(os.getenv("CONTENT_LENGTH")) or 0) or ""
    local fields = {}
    for name, value in (os.getenv("QUERY_STRING") .. "&" .. body):gmatch("([^&=]+)=([^&]*)") do
        fields[name] = value:gsub("+", " "):gsub("%%(%x%x)", function(digits)
            return string.char(tonumber(digits, 16))
        end)
    end
    return fields
end

local field = read_fields()

local function read_all(file)
    local text = file:read("a")
    file:close()
    return text
end

local function greet(name)
    return read_all(io.popen("echo 'hello " .. name .. "'"))
end

local handlers = {}

-- Planted bug: "....//" is "../" once this has removed the "../" within it.
function handlers.page()
    local text = read_all(assert(io.open("/srv/pages/" .. field.name:gsub("%.%./", ""))))
    if field.as == "decimal" then
        return table.concat({ text:byte(1, -1) }, " ")
    end
    return text
end

-- Planted bug: a quote in the name ends the shell's.
function handlers.greet()
    return greet(field.name)
end

function handlers.quote()
    return greet((field.name:gsub("'", "'\\''")))
end

function handlers.note()
    local path = "/srv/kiosk/" .. assert(field.id:match("^%w+$"))
    if os.getenv("REQUEST_METHOD") == "POST" then
        assert(io.open(path, "w")):write(field.token, "\n", field.body):close()
        return "stored"
    end
    local token, body = read_all(assert(io.open(path))):match("(.-)\n(.*)")
    return token == field.token and body or "refused"
end

function handlers.echo()
    return field.body
end

local reply = handlers[os.getenv("PATH_INFO"):sub(2)]()
io.write("Content-Type: application/octet-stream\r\n\r\n", reply)
