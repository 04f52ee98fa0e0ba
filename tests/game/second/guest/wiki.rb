# A WEBrick service with planted bugs. It keeps notes in SQLite, and drafts in memcached.
require 'digest'
require 'json'
require 'shellwords'
require 'socket'
require 'sqlite3'
require 'webrick'

DATABASE = SQLite3::Database.new('/srv/wiki/wiki.db')
DATABASE.execute_batch(<<~SQL)
  CREATE TABLE notes (id TEXT PRIMARY KEY, token TEXT, body TEXT);
  CREATE TABLE topics (name TEXT, about TEXT);
  INSERT INTO topics VALUES ('lamp', 'It shines.'), ('O''Brien', 'A name with a quote.');
SQL

ENCODINGS = {
  'json' => ->(text) { "\"#{text.each_char.map { |char| format('\\u%04x', char.ord) }.join}\"" },
  'rot13' => ->(text) { text.tr('A-Za-z', 'N-ZA-Mn-za-m') },
  'utf16' => ->(text) { text.encode('UTF-16LE').b },
  'chunks' => ->(text) { ->(out) { text.scan(/.{1,12}/m) { |piece| out.write(piece) } } }
}.freeze

def column(query, *values)
  DATABASE.execute(query, values).map(&:first).join("\n")
end

def cache_set(key, value)
  TCPSocket.open('127.0.0.1', 11_211) do |cache|
    cache.write("set #{key} 0 0 #{value.bytesize}\r\n#{value}\r\n")
    cache.gets
  end
end

def cache_get(key)
  TCPSocket.open('127.0.0.1', 11_211) do |cache|
    cache.write("get #{key}\r\n")
    cache.read(Integer(cache.gets.split.last))
  end
end

def draft_key(field)
  "draft:#{field['id'][/\w+/]}"
end

HANDLERS = {
  # Planted bug: an absolute name takes the place of the folder.
  'GET /page' => ->(field) { File.read(File.expand_path(field['name'], '/srv/pages')) },
  # Planted bug: the shell expands what is within double quotes.
  'GET /greet' => ->(field) { `echo "hello #{field['name']}"` },
  'GET /quote' => ->(field) { `echo hello #{field['name'].shellescape}` },
  # Planted bug: the name is not quoted.
  'GET /search' => ->(field) { column("SELECT about FROM topics WHERE name LIKE '%#{field['name']}%'") },
  'GET /find' => lambda do |field|
    column("SELECT about FROM topics WHERE name = '#{SQLite3::Database.quote(field['name'])}'")
  end,
  'POST /echo' => ->(field) { field['body'] },
  'POST /note' => lambda do |field|
    column('INSERT INTO notes VALUES (?, ?, ?)', *field.values_at('id', 'token', 'body'))
    'stored'
  end,
  'GET /note' => lambda do |field|
    column('SELECT body FROM notes WHERE id = ? AND token = ?', field['id'], field['token'])
  end,
  'GET /digest' => ->(field) { Digest::SHA256.hexdigest(column('SELECT body FROM notes WHERE id = ?', field['id'])) },
  'POST /draft' => lambda do |field|
    cache_set(draft_key(field), JSON.generate(field.slice('token', 'body')))
    'stored'
  end,
  # Planted bug: any start of the token will do, even an empty one.
  'GET /draft' => lambda do |field|
    draft = JSON.parse(cache_get(draft_key(field)))
    draft['token'].start_with?(field['token']) ? draft['body'] : 'refused'
  end
}.freeze

def read_fields(request)
  return JSON.parse(request.body) if request.content_type == 'application/json'

  URI.decode_www_form(request.body || request.query_string).to_h
end

server = WEBrick::HTTPServer.new(
  BindAddress: '0.0.0.0',
  Port: 4567,
  RequestTimeout: 3600,
  AccessLog: [],
  Logger: WEBrick::Log.new($stderr, WEBrick::Log::WARN),
  AcceptCallback: ->(socket) { socket.setsockopt(:TCP, :NODELAY, true) }
)
server.mount_proc('/') do |request, response|
  field = read_fields(request)
  text = HANDLERS.fetch("#{request.request_method} #{request.path}").call(field)
  response.chunked = field['as'] == 'chunks'
  response.body = ENCODINGS.fetch(field['as'], :itself.to_proc).call(text)
end
server.start
